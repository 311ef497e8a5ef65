"""As little HTTP/1.1 as the soak needs: a library would take the processor from the server."""


async def read_message(reader):
    """The first line and the body of a request or a response."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.lower().split(": ", 1) for line in lines)
    if headers.get("transfer-encoding") != "chunked":
        return first, await reader.readexactly(int(headers.get("content-length", 0)))
    body, size = b"", None
    while size != 0:
        size = int(await reader.readline(), 16)
        body += (await reader.readexactly(size + 2))[:-2]
    return first, body


def message(first, headers, body=b""):
    fields = {**headers, "Content-Length": len(body)}
    lines = [first, *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    return "\r\n".join(lines).encode() + body
