"""Every service and every stage of this suite comes from here, once for each deployment.

All tests run on a lone server. Those that share a service also run on the other deployments, and
the rest do so in `make test-full`, since each start of a group takes a second.
"""

import sys
from contextlib import ExitStack

import pytest
from stage.harness import POLICIES, Workflow, abort

import hetstage as hs
from hetstage._engine import kernels
from hetstage.service._settings import make_settings
from hetstage.service.control import Control, TaskPlan

_IDENTITY = ("ADDRESS", "RUN_DIR", "TASK", "RANK", "RANKS")


DEPLOYMENTS = {
    "lone": {},
    # Clients take turns at three servers, which all keep and index blocks.
    "group": {"servers": 3},
    # Clients are at a server that keeps nothing, so every byte crosses to the other and back.
    "relay": {"servers": 2, "stores": [0], "movers": 2},
    "tcp": {"listen": "127.0.0.1"},
}
OTHER_SEEDS = 8


def pytest_generate_tests(metafunc):
    if "deployment" not in metafunc.fixturenames:
        return
    only = metafunc.definition.get_closest_marker("deployments")
    unfit = metafunc.definition.get_closest_marker("not_on")
    names = only.args if only else [n for n in DEPLOYMENTS if not (unfit and n in unfit.args)]
    is_quick = only or "_lasting_services" in metafunc.fixturenames
    marks = [] if is_quick else [pytest.mark.full]
    metafunc.parametrize(
        "deployment", [pytest.param(name, marks=[] if name == "lone" else marks) for name in names]
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """On the other deployments, the quick suite takes only the default policy and vector path, and
    the full one only the first seeds."""
    defaults = {"any_policy": "sahr", "any_isa": kernels.isa()}
    kept = []
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        is_other = given.get("deployment", "lone") != "lone"
        if is_other and any(given.get(name, value) != value for name, value in defaults.items()):
            item.add_marker(pytest.mark.full)
        if not is_other or given.get("seed", 0) < OTHER_SEEDS:
            kept.append(item)
    items[:] = kept


def _serve(deployment, log=None, **options):
    options = {"memory": "256MiB", "spill": False, **DEPLOYMENTS[deployment], **options}
    service = hs.Service(make_settings(**options), log)
    service.deployment = deployment
    return service


def _connect(service, task=None, rank=0, ranks=1, **options):
    deployment = getattr(service, "deployment", "lone")
    options.setdefault("tcp", deployment == "tcp")
    with pytest.MonkeyPatch.context() as patch:
        for key in _IDENTITY:
            patch.delenv(f"HETSTAGE_{key}", raising=False)
        if task is None:
            stage = hs.connect(service.address, **options)
            while deployment == "relay" and stage._client.server() == 0:
                stage.close()
                stage = hs.connect(service.address, **options)
            return stage
        # This process is no MPI job of that size, whatever other tests have imported.
        patch.delitem(sys.modules, "mpi4py.MPI", raising=False)
        identity = {"ADDRESS": service.address, "TASK": task, "RANK": rank, "RANKS": ranks}
        for key, value in identity.items():
            patch.setenv(f"HETSTAGE_{key}", str(value))
        return hs.connect(**options)


@pytest.fixture
def serve(cleanup, deployment):
    """`serve(**options)` starts a service, which does not spill unless it is told to."""
    return lambda **options: cleanup.enter_context(_serve(deployment, **options))


@pytest.fixture
def connect(cleanup):
    """`connect(service)` from outside, or `connect(service, task, rank, ranks)`."""

    def connect(*arguments, **options):
        stage = _connect(*arguments, **options)
        cleanup.callback(abort, stage)
        return stage

    return connect


@pytest.fixture
def control(cleanup):
    """`control(service)` is the launcher's connection, whose `status()` lists the waits."""

    def control(service):
        opened = Control(service.address)
        cleanup.callback(opened.close)
        return opened

    return control


@pytest.fixture
def workflow(serve, connect, control, fork):
    """`workflow(tasks, *variables, **options)`. A task is a plan, or a name if it has one rank."""

    def workflow(tasks, *variables, **options):
        service = serve(**options)
        plans = [TaskPlan(task) if isinstance(task, str) else task for task in tasks]
        return Workflow(service, control(service), plans, variables, connect, fork)

    return workflow


@pytest.fixture
def service(serve):
    return serve()


@pytest.fixture
def stage(service, connect):
    return connect(service)


@pytest.fixture(scope="module")
def _lasting_services():
    with ExitStack() as stack:
        services = {}

        def service(deployment, policy):
            if (key := (deployment, policy)) not in services:
                services[key] = stack.enter_context(_serve(deployment, policy=policy, threads=2))
            return services[key]

        yield service


def _borrow(service, connect):
    stage = connect(service)
    yield stage
    for name in stage.variables():
        stage.delete(name)


@pytest.fixture
def shared(_lasting_services, connect, deployment):
    """A stage on a service that other tests have used, for those that count nothing."""
    yield from _borrow(_lasting_services(deployment, "sahr"), connect)


@pytest.fixture(params=POLICIES)
def any_policy(request, _lasting_services, connect, deployment):
    """As `shared`, once for each policy."""
    yield from _borrow(_lasting_services(deployment, request.param), connect)


@pytest.fixture(params=kernels.isas())
def any_isa(request):
    """Each vector path that this machine can run, for the copies of this process."""
    before = kernels.isa()
    kernels.cap_isa(request.param)
    yield
    kernels.cap_isa(before)
