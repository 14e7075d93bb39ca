"""A 10 MB binary multipart upload: the proxy's peak memory, and the wait of another agent's calls meanwhile."""

import random
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from calltape_proxy.tape import reader
from tests.bench import load
from tests.support.processes import CALLTAPE, Workspace, free_port
from tests.support.web import JSON, Web, fetch

SIZE = 10_000_000
MULTIPART = {"content-type": "multipart/form-data; boundary=bench-boundary", "user-agent": "uploader"}
CONFIGURATIONS = {
    "defaults": {"version": 2},
    "a rule and a private value": {
        "version": 2,
        "rules": [{"tool": "DELETE /*", "action": "deny"}],
        "private": {"passport": {"env": "PASSPORT"}},
    },
}


def multipart_body(size):
    start = b'--bench-boundary\r\nContent-Disposition: form-data; name="title"\r\n\r\nHarbour at dusk\r\n'
    start += b'--bench-boundary\r\nContent-Disposition: form-data; name="file"; filename="harbour.jpg"\r\n'
    return b"%bContent-Type: image/jpeg\r\n\r\n%b\r\n--bench-boundary--\r\n" % (
        start,
        random.Random(1).randbytes(size),
    )


def timed(url, body=None, headers=JSON):
    start = time.perf_counter()
    with fetch(url, body, headers) as response:
        assert response.status == 200, response.read()
        response.read()
    return (time.perf_counter() - start) * 1000


def measure(config, web, body):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        workspace, port = Workspace(folder), free_port()
        workspace.configure(config)
        workspace.env["PASSPORT"] = "X12345678"
        command = [*CALLTAPE, "proxy", "--listen", f"127.0.0.1:{port}", "--api", web.url]
        with load.started(command, port, cwd=folder, env=workspace.env) as proxy:
            url = f"http://127.0.0.1:{port}"
            usual = statistics.median(timed(f"{url}/notes", {"before": number}) for number in range(20))
            upload = pool.submit(timed, f"{url}/photos", body, MULTIPART)

            def meanwhile(note):
                times = []
                while not upload.done() or not times:
                    times.append(timed(f"{url}/notes", note and {note: len(times)}))
                    time.sleep(0.01)
                return max(times)

            read, write = pool.submit(meanwhile, None), meanwhile("during")
            took, read = upload.result(), read.result()
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{proxy.pid}/status").read_text())[1]) * 1024 / 1e6
        calls = workspace.on_tape(lambda tape: reader.list_calls(tape, reader.EVERYTHING))
        assert [call.outcome for call in calls if call.name == "POST /photos"] == ["ok"]
    return (
        f"peak {peak:.0f} MB (aim: 200), upload {took:.0f} ms; "
        f"another agent's slowest write {write:.0f} ms (usually {usual:.0f}) and read {read:.0f} ms"
    )


def main():
    body, web = multipart_body(SIZE), Web(lambda request: request.answer({"saved": True}))
    try:
        for name, config in CONFIGURATIONS.items():
            web.seen.clear()
            print(f"{name}: {measure(config, web, body)}")
            assert [received for _, path, _, received in web.seen if path == "/photos"] == [body]
    finally:
        web.close()


if __name__ == "__main__":
    main()
