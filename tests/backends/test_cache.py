"""Machine code on disk."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import llvmlite
import numpy as np
import pytest
from platforms import IS_WINDOWS, open_to_all
from scripts import run_script

import tracer
from tracer.backends import cache, settings
from tracer.backends.kernels.llvm import jit
from tracer.backends.kernels.llvm.builder import I64, Module
from tracer.backends.runtime import draws

X = np.arange(5.0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    # This loads the code that all functions share.
    tracer.function(lambda x: -x, strict=True)(X)
    monkeypatch.setenv("TRACER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    texts, compile = [], jit._compile
    monkeypatch.setattr(jit, "_compile", lambda text, *rest: texts.append(text) or compile(text, *rest))
    return texts


def call_anew():
    np.testing.assert_array_equal(tracer.function(lambda x: x * 3 + 1, strict=True)(X), X * 3 + 1)


def test_code_is_compiled_once_and_is_private(folder, compiles):
    call_anew()
    call_anew()
    assert len(compiles) == 1
    assert IS_WINDOWS or [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "overwritten": lambda file: file.write_bytes(file.read_bytes()[:200] + b"junk" + file.read_bytes()[204:]),
    "another's": lambda file: cache.write("0" * 64, b"code") or file.with_stem("0" * 64).replace(file),
    "open to all": open_to_all,
}
if not IS_WINDOWS:
    DAMAGE["a pipe"] = lambda file: file.unlink() or os.mkfifo(file)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_replaced(folder, compiles, damage):
    call_anew()
    DAMAGE[damage](*folder.iterdir())
    call_anew()
    call_anew()
    assert len(compiles) == 2


def test_another_processor_or_version_does_not_share_code(compiles, monkeypatch):
    def load(target):
        module = Module(target)
        fn = module.define("seven", I64, [], exported=True)
        fn.returns(fn.constant(7))
        jit.MachineCode(module)
        return len(compiles)

    host = jit.host_target()
    assert [load(host), load(host), load(replace(host, features=""))] == [1, 1, 2]
    monkeypatch.setattr(llvmlite, "__version__", "another")
    assert load(host) == 3


def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder, compiles):
    call_anew()
    open_to_all(folder)
    with pytest.warns(UserWarning, match="other users can write"):
        call_anew()
    cache.write("0" * 64, b"code")
    assert (len(compiles), len(list(folder.iterdir()))) == (2, 1)


def test_a_read_only_folder_is_still_read(folder, compiles, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    call_anew()
    # Permissions would not stop root.
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    call_anew()
    assert tracer.function(lambda x: x[1] - 7, strict=True)(X) == -6
    assert (len(compiles), len(list(folder.iterdir()))) == (2, 1)


def test_a_file_in_the_folders_place_costs_a_compile(folder, compiles):
    folder.write_text("mine")
    call_anew()
    assert (len(compiles), folder.read_text("utf-8")) == (1, "mine")


def test_it_can_be_turned_off(folder, compiles, monkeypatch):
    monkeypatch.setenv("TRACER_CACHE_MB", "0")
    call_anew()
    assert len(compiles) == 1 and not folder.exists()
    monkeypatch.setenv("TRACER_CACHE_MB", "plenty")
    with pytest.raises(ValueError, match="TRACER_CACHE_MB"):
        call_anew()


def test_its_default_place_is_the_users(monkeypatch, tmp_path):
    monkeypatch.delenv("TRACER_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert settings.cache_folder().startswith(os.environ["LOCALAPPDATA"] if IS_WINDOWS else str(tmp_path))


def test_it_is_bounded_and_keeps_what_is_used_and_what_is_not_its_own(folder, monkeypatch):
    monkeypatch.setenv("TRACER_CACHE_MB", "1")
    cache.write(favourite := cache.key_of("favourite"), b"code")
    (notes := folder / "notes.code").write_text("mine")
    (abandoned := folder / f"{favourite}.{'0' * 16}.part").touch()
    os.utime(notes, (0, 0))
    os.utime(abandoned, (0, 0))
    for number in range(100):
        cache.write(cache.key_of(str(number)), bytes(30_000))
        assert cache.read(favourite) == b"code"
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 2**20
    assert notes.exists() and not abandoned.exists()


def test_readers_see_whole_files_while_others_write(folder):
    key, contents = cache.key_of("shared"), [bytes([n]) * 100_000 for n in range(4)]

    def write_and_read(content):
        cache.write(key, content)
        return cache.read(key)

    with ThreadPoolExecutor(4) as threads:
        found = set(threads.map(write_and_read, contents * 10))
    # Windows lets nobody open a file in the moment that it is replaced.
    assert found & set(contents) and found <= {*contents, *[None] * IS_WINDOWS}
    assert len(list(folder.iterdir())) == 1


def test_code_that_holds_an_address_stays_out(folder):
    assert draws._native(draws._Kind(False, "normal", None))
    assert not folder.exists()


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    text = """
        from tracer.backends.kernels.llvm import jit

        compile = jit._compile
        jit._compile = lambda *args: print("compiling") or compile(*args)

        @tracer.function(strict=True)
        def f(a, b):
            for i in range(len(a)):
                if a[i, 0] > 0:
                    b = b + a[i, : len(b)]
            return (a @ b).sum()

        print(f(np.ones((3, 3)), np.ones(3)))
    """
    runs = [run_script(tmp_path, text, TRACER_CACHE_DIR=tmp_path / "cache", PYTHONHASHSEED=seed) for seed in (1, 2)]
    assert runs == [["compiling", "compiling", "compiling", "36.0"], ["36.0"]]
