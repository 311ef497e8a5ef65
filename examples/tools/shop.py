"""A stand-in for a web API that needs a token. Usage: shop.py [PORT]"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

ORDERS = [{"id": 1, "item": "kettle", "kilograms": 2}, {"id": 2, "item": "lamp", "kilograms": 5}]


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.headers["Authorization"] != f"Bearer {os.environ['SHOP_TOKEN']}":
            self.send_error(401)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(ORDERS).encode())


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Shop)
print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
