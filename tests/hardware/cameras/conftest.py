import pytest

from robotrl_hardware.cameras import open_cameras


@pytest.fixture
def open_camera():
    """List this after the sources' fixtures, so that cameras close first."""
    opened = []

    def open_camera(name="opencv", **settings):
        # A loaded machine must not make a healthy camera stale.
        opened.append(open_cameras({"wrist": {"name": name, "max_age_s": 60, **settings}})["wrist"])
        return opened[-1]

    yield open_camera
    for camera in opened:
        camera.close()
