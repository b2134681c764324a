# A parameter study: each copy swings a pendulum from another angle, and one collector measures
# their periods. Try: hetstage run workflow.yaml --set members=16
name: ensemble

params:
  members: 6

tasks:
  pendulum:
    command: python pendulum.py $copy $members
    copies: $members
    restarts: 1                 # A member that fails is run again, and the others go on.
    writes: [swing$copy]
  collector:
    command: python collector.py $members
    reads: [swing$copy]         # Outside the ensemble, this names the variables of all copies.
