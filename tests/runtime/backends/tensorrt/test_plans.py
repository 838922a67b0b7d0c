"""Which plans are built, how they are cached, and how they are compared."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import llie
import toy_bundle
from llie.backends import child_process
from llie.backends.base import failure
from llie.backends.comparison import disagreement
from llie.backends.tensorrt import plans, turing
from llie.backends.tensorrt.plans import Plan
from llie.run.build import build_bundle
from standin import simulated
from standin import tensorrt as trt
from standin.rig import rigged, simulated_only
from toy_bundle import double, encode, picture

rtx_only = pytest.mark.parametrize("rig", ["simulated_rtx"], indirect=True)


def profiles(paths):
    return [Plan.named(path).profile for path in paths]


def test_the_first_size_gets_a_static_plan_that_later_runs_reuse(rig, bundle):
    before = sorted(bundle.folder.iterdir())
    for _ in range(2):
        encode(rig.open(bundle), picture())
        assert (rig.count("Building"), rig.count("Comparing")) == (1, 1)
    assert profiles(rig.plans()) == [{"H": (8, 8), "W": (12, 12)}]
    assert sorted(bundle.folder.iterdir()) == before


@simulated_only
@pytest.mark.parametrize("restart", [False, True], ids=["one run", "a run per photo"])
def test_mixed_sizes_need_few_builds(rig, bundle, backend, restart, monkeypatch):
    monkeypatch.setattr("llie.backends.tensorrt.profiles.SMALLEST_STEP", 1024)
    for width in [12, 16, 400, 12, 1024, 1028, 20, 2048, 12, 1500]:
        image = picture(8, width)
        assert_array_equal(double(rig.open(bundle) if restart else backend, image), 2 * image)
    assert sorted(profile["W"] for profile in profiles(rig.plans("encode"))) == [(4, 1024), (4, 2048), (12, 12)]
    assert rig.count("Building") == rig.count("Comparing") == 6


def test_one_plan_serves_every_batch(rig, backend):
    for batch in (2, 3, 2):
        latent = np.random.default_rng(batch).random((batch, 2, 5), np.float32)
        np.testing.assert_allclose(backend.run("branches", {"latent": latent})["square"], latent**2, rtol=1e-5)
    assert profiles(rig.plans()) == [{"B": (2, 3), "H": (8, 8), "W": (20, 20)}]


def test_a_truncated_plan_is_rebuilt(rig, bundle):
    encode(rig.open(bundle), picture())
    [path] = rig.plans()
    path.write_bytes(path.read_bytes()[:20])
    encode(rig.open(bundle), picture())
    assert rig.count("Building") == 2
    assert [Plan.named(path).intact() for path in rig.plans()] == [True]


@simulated_only
@pytest.mark.parametrize("change", ["graph", "version", "gpu", "sm", "refused"])
def test_a_stale_plan_is_rebuilt(rig, bundle, monkeypatch, change):
    encode(rig.open(bundle), picture())
    if change == "graph":
        bundle = toy_bundle.write(bundle.folder, "retrained")
    elif change == "version":
        monkeypatch.setattr(trt, "__version__", "11.0.1")
    elif change == "refused":
        trt.refusals.add("deserialize_cuda_engine")
    else:
        monkeypatch.setitem(simulated.PROPERTIES, *{"gpu": ("name", b"Another"), "sm": ("minor", 6)}[change])
    encode(rig.open(bundle), picture())
    assert rig.count("Building") == 2


@simulated_only
def test_a_full_gpu_costs_no_plan(rig, bundle):
    encode(rig.open(bundle), picture())
    kept = rig.plans()
    trt.refusals.add("deserialize_cuda_engine")
    trt.quirks["reason"] = "Error Code 2: OutOfMemory (Requested size was 1 bytes.)"
    with pytest.raises(llie.BackendError, match="OutOfMemory"):
        encode(backend := rig.open(bundle), picture())
    encode(backend, picture())
    backend.close()
    assert (rig.plans(), rig.count("Building")) == (kept, 1)


@rtx_only
@pytest.mark.parametrize(
    ("sm", "size", "advice"), [(86, None, "--size WxH"), (86, (32, 24), "Memory ran out"), (89, None, "Memory ran out")]
)
def test_the_compilers_fault_on_sm_75_is_not_called_a_want_of_memory(rig, bundle, monkeypatch, sm, size, advice):
    def fail(*_):
        raise failure(said, RuntimeError(said), "")

    said = "Error Code 1: Myelin (Unexpected exception std::bad_alloc In compileGraph at codeGenerator.cpp:2012)"
    monkeypatch.setattr(turing, "SM", 86)  # The stand-in has no target for 75.
    monkeypatch.setattr(child_process, "isolated", fail)
    with pytest.raises(llie.BackendError, match=advice):
        build_bundle(bundle, "rtx", size, sm)


@simulated_only
def test_an_old_tensorrt_is_refused(rig, bundle, monkeypatch):
    monkeypatch.setattr(trt, "__version__", "8.6.2")
    with pytest.raises(llie.BackendError, match=r"version 8\.6\.2, and llie needs 10\.3"):
        rig.open(bundle)


@rtx_only
def test_rtx_refuses_a_gpu_that_it_has_no_target_for(rig, bundle, monkeypatch):
    monkeypatch.setitem(simulated.PROPERTIES, "minor", 7)
    with pytest.raises(llie.BackendError, match="no target for SM 87, only 86, 89"):
        rig.open(bundle)


@simulated_only
def test_timings_carry_from_build_to_build_unless_damaged(rig, backend):
    double(backend, picture())
    [timings] = plans.cache().glob("*.timings")
    timings.write_bytes(b"damaged")
    double(backend, picture(4, 4))
    assert trt.timings_seen == [b"", b"T", b"", b"T"]


@rtx_only
def test_rtx_reuses_the_kernels_that_the_comparison_compiled(backend):
    encode(backend, picture())
    assert trt.calls["kernels reused"] == 1


@simulated_only
@pytest.mark.parametrize(("spoil", "message"), [(np.flip, "RMS"), (lambda a: a * np.float16("nan"), "NaN")])
def test_a_wrong_plan_is_never_used(rig, bundle, backend, spoil, message):
    trt.quirks["spoil"] = spoil
    for attempt in (backend, backend, rig.open(bundle)):
        with pytest.raises(llie.NumericError, match=f"disagrees with its ONNX graph.*{message}"):
            encode(attempt, picture())
    assert (rig.count("Building"), rig.count("Comparing")) == (1, 2)


@simulated_only
def test_a_blank_frame_does_not_clear_a_plan_for_later_runs(rig, bundle):
    trt.quirks["spoil"] = np.flip
    assert not encode(rig.open(bundle), 0 * picture()).any()
    with pytest.raises(llie.NumericError):
        encode(rig.open(bundle), picture())


def test_the_comparison_allows_rounding_and_nothing_more():
    reference = np.random.default_rng(0).normal(size=(200, 200)).astype(np.float32)
    assert disagreement(reference.astype(np.float16), reference) is None
    assert disagreement(picture() + 1, picture()) is None
    assert "RMS" in disagreement(picture() + 5, picture())
    assert "RMS" in disagreement(reference * 1.05, reference)
    assert "shape" in disagreement(reference[:1], reference)
    corner = reference.copy()
    corner[0, 0] += 2
    assert "one place" in disagreement(corner, reference)


@simulated_only
@pytest.mark.parametrize("method", ["create_network", "parse_from_file", "build_serialized_network"])
def test_a_failed_build_is_one_line_leaves_nothing_and_is_not_repeated(rig, backend, method):
    trt.refusals.add(method)
    for _ in range(2):
        with pytest.raises(llie.BackendError, match=r"\A[^\n]*(was refused|not supported)[^\n]*\Z"):
            encode(backend, picture())
    assert rig.count("Building") == 1
    assert all(path.name.endswith("lock") for path in plans.cache().iterdir())


@simulated_only
def test_a_failed_build_does_not_condemn_the_sizes_of_other_plans(rig, backend):
    encode(backend, picture())
    trt.refusals.add("build_serialized_network")
    with pytest.raises(llie.BackendError):
        encode(backend, picture(4, 2000))
    assert encode(backend, picture(4, 100)).shape == (1, 3, 4, 100)


@simulated_only
def test_an_unwritable_cache_says_how_to_move_it(backend, tmp_path):
    (tmp_path / "cache").write_text("a file, not a folder")
    with pytest.raises(llie.BackendError, match="Set LLIE_CACHE"):
        encode(backend, picture())


def test_plans_built_ahead_leave_nothing_to_do(rig, bundle):
    built = build_bundle(bundle, size=(11, 6))
    assert [path.parent for path in built] == [bundle.folder] * 4
    assert profiles(built)[0] == {"H": (8, 8), "W": (12, 12)}
    rig.jobs.clear()
    assert build_bundle(bundle, size=(11, 6)) == built
    assert_array_equal(double(rig.open(bundle), picture()), 2 * picture())
    assert not rig.jobs


@simulated_only
def test_a_damaged_plan_in_a_bundle_is_left_alone_by_a_run_and_replaced_by_a_build(rig, bundle):
    path = build_bundle(bundle, size=(12, 8))[0]
    path.write_bytes(b"")
    assert_array_equal(llie.load(path)(picture()), 2 * picture())
    assert (path.read_bytes(), len(rig.plans())) == (b"", 1)
    assert Plan.named(build_bundle(bundle, size=(12, 8))[0]).intact()


@rtx_only
def test_a_plan_for_an_absent_gpu_is_compared_when_first_used(rig, bundle):
    build_bundle(bundle, sm=89)
    assert (rig.count("Building"), rig.count("Comparing")) == (4, 0)
    double(rig.open(bundle), picture())
    assert (rig.count("Building"), rig.count("Comparing")) == (4, 2)


@rtx_only
def test_naming_a_plan_selects_it_its_bundle_and_its_backend(rig, bundle):
    broad = build_bundle(bundle, sm=89)[0]
    build_bundle(bundle, size=(12, 8), sm=89)
    with llie.load(broad) as enhancer:
        enhancer(picture())
        assert enhancer.backend.name == "rtx"
        assert enhancer.backend._latest["encode"].path == broad
        assert enhancer.backend._latest["decode"].profile["H"] == (8, 8)
    with pytest.raises(llie.SettingError, match="for the rtx backend, not cpu"):
        llie.load(broad, "cpu")
    with pytest.raises(llie.BundleError, match="no plan at"):
        llie.load(bundle.folder / "missing.engine")
    with pytest.raises(llie.BundleError, match="not named as"):
        llie.load(broad.rename(bundle.folder / "mine.engine"))


RACER = """
import pathlib, sys, toy_bundle
from llie import backends, bundle
from llie.backends import child_process, platforms
from llie.backends.tensorrt import library
library.MODULES["tensorrt"], library.CUDA, platforms.DRIVER = "standin.tensorrt", "standin.observed", sys.argv[2]
real = child_process.isolated
child_process.isolated = lambda doing, *job: print(doing) or real(doing, *job)
backend = backends.create("tensorrt", bundle.Bundle.open(pathlib.Path(sys.argv[1])), backends.Needs())
print(toy_bundle.encode(backend, toy_bundle.picture()).shape)
"""


@simulated_only
def test_two_processes_build_and_compare_a_plan_once(rig, bundle, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"), prepend=":")
    command = [sys.executable, "-c", RACER, bundle.folder, simulated.real.__file__]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    output = "".join(racer.communicate()[0] for racer in racers)
    assert [racer.returncode for racer in racers] == [0, 0]
    assert [output.count(text) for text in ("Building", "Comparing", "(1, 3, 8, 12)")] == [1, 1, 2]
    assert [Plan.named(path).intact() for path in rig.plans()] == [True]


@pytest.mark.parametrize("variant", ["simulated", pytest.param("real_cuda", marks=pytest.mark.gpu)])
def test_building_and_comparing_happen_in_other_processes(variant, bundle, monkeypatch, tmp_path):
    with rigged(variant, monkeypatch, tmp_path / "cache", processes=True) as rig:
        assert encode(rig.open(bundle), picture()).shape == (1, 3, 8, 12)
        assert (trt.calls["build_serialized_network"], trt.calls["execute_async_v3"]) == (0, 1)
        assert (rig.count("Building"), rig.count("Comparing")) == (1, 1)
