# Heat flows between two bars that touch. One solver takes an implicit step for each window of time,
# and the other 20 explicit ones. They repeat each window until they agree on the temperature and the
# flux between them. Those trials have their own step numbers; only converged states are archived.
name: subcycling

params:
  windows: 25

tasks:
  ceramic:
    command: python ceramic.py $windows
    writes: [flux, ceramic]
    reads:
      contact: {window: 1}
  metal:
    command: python metal.py
    writes: [contact, metal]
    reads: [flux]
  check:
    command: python check.py $windows
    after: [ceramic, metal]

data:
  ceramic: {archive: states.h5}
  metal: {archive: states.h5}
