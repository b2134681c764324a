"""How many MPI ranks each server has, to move data between hosts."""

from collections import Counter

from hetstage.base.host import usable_cpus
from hetstage.workflow.plan.placement import Placement
from hetstage.workflow.spec.schema import Staging

_MOST_ON_A_HOST = 8


def mover_count(staging: Staging, placement: Placement) -> int:
    """By default one for each rank of the fullest host, as direct MPI would use, and for every two
    cores. A host whose cores are not known is taken to be like this one."""
    if len(placement.servers) == 1:
        return 1
    servers = Counter(placement.servers)
    if staging.movers or len(servers) == 1:
        return staging.movers or 1
    ranks = Counter(slot.host for slots in placement.slots.values() for slot in slots)
    hosts = [host for host in placement.allocation.hosts if host.name in servers]
    cpus = min(host.cpus or usable_cpus() for host in hosts)
    on_a_host = min(max(ranks.values()), cpus // 2, _MOST_ON_A_HOST)
    return max(1, on_a_host // max(servers.values()))


def mover_hosts(staging: Staging, placement: Placement) -> list[str]:
    """The host of each rank of the servers' job."""
    count = mover_count(staging, placement)
    return [host for host in placement.servers for _ in range(count)]
