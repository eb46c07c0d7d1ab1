"""The archive, somewhere other than where it was made."""

import re
import shutil
import ssl
import subprocess
import threading

import pytest

from bundle import ENVIRONMENT, SYSROOT, binutil, inspect
from delaying_proxy import DelayingProxy

from .main_job import run_main_job

PLACE = "/any where/é"
TARN = f"{PLACE}/bin/tarn"


@pytest.fixture
def host(empty_root, unpacked):
    empty_root.add(unpacked, PLACE)
    return empty_root


def test_the_main_job(host, warehouse):
    host.words += ["--symlink", TARN, "/bin/tarn"]
    run_main_job(host, "/bin/tarn", warehouse)


def test_it_takes_the_hosts_time_zones(host, shared):
    name = "pk_sequence_field_casts_orc"  # ORC needs the zone that timestamps were written in.
    host.add(shared / "paimon" / "tables" / name, "/table")
    expected = (shared / "paimon" / "expected" / f"{name}.jsonl").read_text()
    assert host(TARN, "scan", "/table", "--output", "jsonl").count("\n") == expected.count("\n")
    host.words += ["--tmpfs", "/usr/share/zoneinfo"]
    assert "/usr/share/zoneinfo" in host(TARN, "scan", "/table", status=2)


@pytest.mark.parametrize(
    "store",
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"],
)
def test_it_trusts_the_hosts_certificates_and_no_others(host, minio, bucket, tmp_path, store):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    openssl = [ENVIRONMENT / "bin" / "openssl", *make.split(), "-keyout", key, "-out", certificate]
    subprocess.run(openssl, capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with DelayingProxy(minio.port, 0) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever).start()
        try:
            host.env |= minio.env | {"AWS_ENDPOINT_URL": proxy.endpoint.replace("http", "https")}
            load = (TARN, "import", f"{bucket}/t", "-", "--key", "k")
            assert re.search("certificate|SSL", host(*load, stdin="k\n1\n", status=2))
            host.add(certificate, store)
            host(*load, stdin="k\n1\n")
            assert host(TARN, "scan", f"{bucket}/t", "--count") == "1\n"
        finally:
            proxy.shutdown()


def test_the_c_library_exports_its_header_and_needs_only_glibc(host, unpacked, tmp_path):
    library = unpacked / "lib" / "libtarn_c.so"
    header = (unpacked / "include" / "tarn" / "c.h").read_text()
    assert inspect(library).defined == set(re.findall(r"^\S.* (tarn_\w+)\(", header, re.M))
    for file in (library, *(unpacked / "lib" / "tarn").iterdir()):
        assert "STATIC_TLS" not in binutil("readelf", "--dynamic", file), file

    compiler = next(ENVIRONMENT.glob("bin/clang-[0-9]*"))
    flags = [f"-I{unpacked}/include", f"-L{unpacked}/lib", "-ltarn_c", f"-Wl,-rpath,{PLACE}/lib"]
    flags.append(f"--sysroot={SYSROOT}")
    subprocess.run(
        [compiler, unpacked / "share/lookup.c", "-o", tmp_path / "lookup", *flags], check=True
    )
    host(TARN, "import", "t", "-", "--key", "k", stdin="k,v\n1,one\n")
    assert host("./lookup", "t", "1") == "k: 1\nv: one\n"


def test_it_has_licences_and_no_path_of_the_build(unpacked):
    licences = unpacked / "share" / "licenses"
    for name in ("libarrow", "openssl", "libstdcxx", "cli11"):
        assert f"\n{name} " in (licences / "NOTICE").read_text()
        assert any((licences / name).iterdir())
    for file in (*unpacked.glob("bin/*"), *unpacked.glob("lib/**/*.so*")):
        assert bytes(ENVIRONMENT) not in file.read_bytes(), file


def test_systemd_accepts_the_unit(unpacked, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("no systemd-analyze")
    unit = tmp_path / "tarn.service"
    unit.write_text(
        (unpacked / "share/tarn.service").read_text().replace("/opt/tarn", str(unpacked))
    )
    said = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, check=False)
    assert (said.returncode, said.stderr) == (0, b"")
