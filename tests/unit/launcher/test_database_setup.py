"""Port assignment and database checks that need no server."""

import socket

import pytest
from pydantic import SecretStr

from lookalike.errors import SetupError
from lookalike.launcher.databases import open_databases, require_avx
from lookalike.launcher.ports import load_or_assign_port
from lookalike.settings import Settings


def test_load_or_assign_port_changes_port_only_when_in_use(tmp_path, capsys):
    port = load_or_assign_port(port_file := tmp_path / "redis.port")
    assert load_or_assign_port(port_file) == port
    with socket.create_server(("127.0.0.1", port)):
        assert (new_port := load_or_assign_port(port_file)) != port
    assert "redis moves" in capsys.readouterr().err
    assert load_or_assign_port(port_file) == new_port


def test_open_databases_creates_no_data_directory_for_external_databases(tmp_path):
    external_settings = Settings(
        data=tmp_path / "absent", mongodb_url=SecretStr("mongodb://a"), redis_url=SecretStr("redis://b")
    )
    with open_databases(external_settings) as connected_settings:
        assert connected_settings == external_settings
    assert not external_settings.data.exists()


def test_require_avx_rejects_only_x86_without_avx(tmp_path):
    cpuinfo_path = tmp_path / "cpuinfo_path"
    cpuinfo_path.write_text("flags : fpu sse2 sse4_2\n")
    require_avx("aarch64", cpuinfo_path)
    with pytest.raises(SetupError, match="lacks AVX"):
        require_avx("x86_64", cpuinfo_path)
    cpuinfo_path.write_text("flags : fpu sse2 avx avx2\n")
    require_avx("x86_64", cpuinfo_path)
