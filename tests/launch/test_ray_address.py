import socket

import pytest

from metamod.errors import UserError
from metamod.runtime import ray_session
from metamod.settings.load import load_settings


@pytest.mark.slow
@pytest.mark.parametrize("address", ["127.0.0.1:{closed}", "127.0.0.1:{http}"])
def test_address_without_a_ray_head_is_rejected(address, server, monkeypatch, capfd):
    monkeypatch.setattr(ray_session, "_CONNECT_TIMEOUT", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = address.format(closed=closed.getsockname()[1], http=server.url.split(":")[-1].removesuffix("/v1"))
        settings = load_settings([f"ray.address={address}"]).ray
        with pytest.raises(UserError, match=f"no Ray head answers at ray.address={address}"):
            ray_session.open_ray_session(settings).__enter__()
    assert not capfd.readouterr().err
