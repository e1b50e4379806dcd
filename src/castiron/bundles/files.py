"""Writes a bundle's files. None takes an older one's place until all are complete."""

import tempfile
from pathlib import Path

from castiron.base.c_compiler import link_shared_library
from castiron.base.cpu import Cpu, host_cpu
from castiron.base.errors import Error
from castiron.bundles.bundle import Bundle
from castiron.bundles.header import example, header, is_example


def write_bundle(bundle: Bundle, code: bytes, folder: Path, *, shared: bool = False) -> list[Path]:
    name, main = bundle.name, folder / "main.c"
    contents = {
        f"{name}.o": [code],
        f"{name}.h": [header(bundle).encode()],
        f"{name}.weights.bin": bundle.weights_file,
    }
    try:
        if not main.exists() or is_example(main.read_text("utf-8", "replace")):
            contents[main.name] = [example(name).encode()]
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.absolute()) as unfinished:
            for file, parts in contents.items():
                with Path(unfinished, file).open("wb") as stream:
                    stream.writelines(parts)
            files = list(contents)
            if shared:
                files.append(_link(name, bundle.module.target.cpu, Path(unfinished)))
            for file in files:
                Path(unfinished, file).replace(folder / file)
    except OSError as error:
        raise Error(f"cannot write the bundle to {folder}: {error.strerror}") from None
    return [folder / file for file in files]


def _link(name: str, cpu: Cpu, folder: Path) -> str:
    is_linux = "linux" in cpu.triple
    library = f"lib{name}.{'so' if is_linux else 'dylib'}"
    # Debian's name for a cross compiler.
    usual = "cc" if cpu.triple == host_cpu().triple else f"{cpu.triple.replace('-unknown', '')}-gcc"
    own_name = f"-Wl,-soname,{library}" if is_linux else f"-Wl,-install_name,@rpath/{library}"
    files = (folder / f"{name}.o", "-o", folder / library)
    link_shared_library([own_name, *files, "-lm", "-lpthread"], usual)
    return library
