# SPDX-License-Identifier: BSD-3-Clause
"""However a program gets its verbs, and whichever rdma-core it brings, they are ours."""

from pathlib import Path

import pytest

SHARED = ("-shared", "-fPIC")
VERSIONS = f"-Wl,--version-script={Path(__file__).with_name('future.map')}"


@pytest.mark.parametrize("mode", ["RTLD_LAZY", "RTLD_NOW | os.RTLD_DEEPBIND"])
def test_dlopen_and_dlsym(user, mode):
    assert user.script(f"""$A python3 -c 'if True:
        import _ctypes, ctypes as c, os
        for name, call in 2 * [("libibverbs.so.1", "ibv_get_device_list"),
                               ("librdmacm.so.1", "rdma_get_devices")]:
            library, count = c.CDLL(name, os.{mode}), c.c_int()
            library[call](c.byref(count))
            print(count.value)
            _ctypes.dlclose(library._handle)'""") == "1\n" * 4


@pytest.mark.parametrize("soname, hashes", [("libibverbs.so.1", "gnu"), ("librdmacm.so.1", "sysv")])
@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-Wl,-z,now -fno-plt", "-no-pie -fno-pie", "-pg",
                                   "-shared -fPIC -Wl,-z,now"])
def test_function_that_is_not_yet_written_fails_cleanly(user, compiled, soname, hashes, flags):
    library = compiled("cc", "future.c", *SHARED, VERSIONS, f"-Wl,-soname,{soname}",
                       f"-Wl,--hash-style={hashes}")
    user.install(library)
    (user.work / library.name).rename(user.work / soname)
    user.install(compiled("cc", "future_user.c", library, "-Wl,-rpath,$ORIGIN", *flags.split()))
    plug_in = "python3 -c 'import ctypes; exit(ctypes.CDLL(\"./future_user\").main())'"
    assert user.script(f"$A {plug_in if '-shared' in flags else 'future_user'}") == "harmless\n"


def test_constructor_of_a_library_can_use_the_device(user, compiled):
    user.install(compiled("cc", "early.c", *SHARED, "-libverbs"))
    assert user.script("""$A sh -c 'LD_PRELOAD="$LD_PRELOAD:./early" exec true'""") == "opened\n"


@pytest.mark.parametrize("is_newer", [False, True], ids=["debian", "65"])
def test_vendors_libraries_refuse_the_device(request, user, compiled, is_newer):
    path = request.getfixturevalue("newer_ucx") / "lib" if is_newer else ""
    user.install(compiled("cc", "vendors.c", "-libverbs", "-lmlx5", "-lefa"))
    user.script(f"LD_LIBRARY_PATH={path} $A vendors")


def test_calls_of_rdma_core_65(user, compiled, newer_ucx, build_dir):
    user.install(compiled("cc", "newer.c", f"-I{build_dir}/ucx/include", f"-L{build_dir}/ucx/lib",
                          f"-Wl,-rpath-link,{build_dir}/ucx/lib", "-libverbs", "-lrdmacm"))
    user.script(f"LD_LIBRARY_PATH={newer_ucx}/lib $A newer")
