"""Builds the shared library, which embeds the Python that is running now."""

import io
import os
import sys
import sysconfig
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from castiron.base.c_compiler import link_shared_library
from castiron.base.errors import Error
from castiron.onnxifi import abi
from castiron.tools.output_files import replacing

NAME = "libonnxifi-castiron.so"
_MODULE = "_castiron_onnxifi"
_FIRST_PYTHON = f"""
from {_MODULE} import ffi
from castiron.onnxifi.functions import attach
attach(ffi)
"""


def build(folder: Path) -> Path:
    if sys.platform != "linux":
        raise Error("the ONNXIFI library can be built only on Linux")
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "onnxifi.c"), Path(scratch, NAME)
        _write_source(source)
        _compile(source, built)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {folder}: {error.strerror}") from None
        with replacing(folder / NAME) as file:
            file.write(built.read_bytes())
    return folder / NAME


def _write_source(path: Path) -> None:
    try:
        import cffi
    except ImportError:
        raise Error("ONNXIFI needs cffi; install castiron's `onnxifi` extra") from None
    executable = ", ".join(f"'\\{byte:o}'" for byte in os.fsencode(sys.executable) + b"\0")
    parts = [abi.TYPES, f"static const char python_executable[] = {{{executable}}};"]
    parts.append(Path(__file__).with_name("start.c").read_text("utf-8"))
    builder = cffi.FFI()
    builder.cdef(abi.TYPES)
    for name, types in abi.FUNCTIONS.items():
        parameters = ", ".join(f"{type} a{number}" for number, type in enumerate(types))
        arguments = ", ".join(f"a{number}" for number in range(len(types)))
        builder.cdef(f'extern "Python" int32_t python_{name}({parameters});')
        parts.append(f"""
            static int32_t python_{name}({parameters});
            __attribute__((visibility("default"))) int32_t {name}({parameters}) {{
                if (!python_is_running()) return {abi.Status.INTERNAL_ERROR:d};
                return python_{name}({arguments});
            }}""")
    builder.embedding_init_code(_FIRST_PYTHON)
    builder.set_source(_MODULE, "\n".join(parts))
    with redirect_stdout(io.StringIO()):  # It names the file.
        builder.emit_c_code(str(path))


def _compile(source: Path, library: Path) -> None:
    headers = Path(sysconfig.get_path("include"))
    home, version = map(sysconfig.get_config_var, ("LIBDIR", "LDVERSION"))
    python = Path(home, f"libpython{version}.so")
    for needed in (headers / "Python.h", python):
        if not needed.exists():
            raise Error(f"ONNXIFI needs Python's development files, but there is no {needed}")
    link_shared_library(
        [
            *("-fPIC", "-O1", "-pthread", "-fvisibility=hidden"),
            "-D_CFFI_NO_LIMITED_API",  # PyConfig is outside it.
            *(f"-I{headers}", source, python, "-ldl", "-o", library),
            *("-Xlinker", f"-rpath={home}"),
            "-Wl,-z,nodelete",  # Python cannot be unloaded.
        ]
    )
