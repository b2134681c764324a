"""Flux, whose allocations are instances of their own."""

import json
import os

from hetstage.workflow.plan.schedulers.base import Host, Scheduler, query
from hetstage.workflow.spec import hostlist


class Flux(Scheduler):
    name, variable = "Flux", "FLUX_URI"

    def is_active(self) -> bool:
        # Under `flux run`, as opposed to `flux batch` or `flux alloc`, the instance is not ours.
        return super().is_active() and "FLUX_JOB_ID" not in os.environ

    def hosts(self) -> list[Host]:
        """From a resource set of Flux's RFC 20, whose node list is in the order of its ranks."""
        if not (text := query("flux", "resource", "R", "--states=up")):
            raise OSError("`flux resource R` failed")
        execution = json.loads(text)["execution"]
        parts = {
            int(rank): entry["children"]
            for entry in execution["R_lite"]
            for rank in _ids(entry["rank"])
        }
        names = hostlist.names(",".join(execution["nodelist"]))
        hosts = {  # An instance for tests has several brokers on one host.
            name: Host(name, len(_ids(parts[rank]["core"])), _ids(parts[rank].get("gpu", "")))
            for rank, name in zip(sorted(parts), names, strict=True)
        }
        return list(hosts.values())


def _ids(idset: str) -> tuple[str, ...]:
    return tuple(hostlist.names(f"[{idset.strip('[]')}]")) if idset else ()
