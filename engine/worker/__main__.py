import sys
from pathlib import Path

from .server import Server

server = Server(Path(sys.argv[1]))
server.start_listener()
server.serve_forever()
