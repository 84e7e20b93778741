"""GStreamer's RTSP server on loopback. It runs under the system's Python, which has the GStreamer bindings.

    rtsp_server.py PORT PIPELINE [USER PASSWORD]

It prints its port once it listens, and exits when its stdin closes. Each of the paths /0 to /255 plays the pipeline.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

port, pipeline, *login = sys.argv[1:]
Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port, backlog=256)
permissions = GstRtspServer.RTSPPermissions()
for permission in "access", "construct":
    permissions.add_permission_for_role("viewer", f"media.factory.{permission}", True)
if login:
    token = GstRtspServer.RTSPToken()
    auth = GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "viewer")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(*login), token)
    server.set_auth(auth)
for path in range(256):
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(f"( {pipeline} )")
    factory.set_protocols(GstRtsp.RTSPLowerTrans.TCP)  # UDP would open further ports.
    factory.set_permissions(permissions)
    server.get_mount_points().add_factory(f"/{path}", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
loop = GLib.MainLoop()
GLib.io_add_watch(0, GLib.PRIORITY_DEFAULT, GLib.IO_HUP, lambda *_: loop.quit())
loop.run()
