"""Talks to yaml-language-server as an editor does."""

import json
import os
import queue
import subprocess
import threading
from itertools import count
from pathlib import Path

from tests.spec.samples import REPOSITORY

SCRIPT = Path(__file__).parent / "node_modules" / "yaml-language-server" / "bin" / "yaml-language-server"

_SETTINGS = {
    "yaml": {
        "schemas": {(REPOSITORY / "schema" / "spec.schema.json").as_uri(): "*.yaml"},
        # Both stores are on the internet.
        "schemaStore": {"enable": False},
        "kubernetesCRDStore": {"enable": False},
    }
}
_CAPABILITIES = {
    "workspace": {"configuration": True},
    "textDocument": {"completion": {"completionItem": {"snippetSupport": True}}},
}
_PATIENCE = 120


class LanguageServer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = count(1)
        self._messages = queue.SimpleQueue()
        self._diagnostics = {}
        self._process = subprocess.Popen(
            ["node", SCRIPT, "--stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def initialize(self) -> None:
        root = self._folder.as_uri()
        self._ask("initialize", {"processId": os.getpid(), "rootUri": root, "capabilities": _CAPABILITIES})
        self._send(method="yaml/supportSchemaSelection", params={})
        self._send(method="initialized", params={})
        while self._receive().get("method") != "yaml/schema/store/initialized":
            pass

    def close(self) -> None:
        self._process.stdin.close()
        try:
            self._process.wait(_PATIENCE)
        finally:
            self._process.kill()

    def open(self, text: str, path: Path | None = None) -> str:
        uri = (path or self._folder / f"{next(self._numbers)}.yaml").as_uri()
        document = {"uri": uri, "languageId": "yaml", "version": 1, "text": text}
        self._send(method="textDocument/didOpen", params={"textDocument": document})
        return uri

    def flags(self, uri: str) -> list[str]:
        while uri not in self._diagnostics:
            self._receive()
        return [f"{each['range']['start']['line'] + 1}: {each['message']}" for each in self._diagnostics[uri]]

    def completions(self, text: str) -> dict[str, dict]:
        """By label, with the cursor at the `|` in `text`."""
        return {item["label"]: item for item in self._at_cursor("completion", text)["items"]}

    def hover(self, text: str) -> str:
        answer = self._at_cursor("hover", text)
        return answer["contents"]["value"] if answer else ""

    def _at_cursor(self, method: str, text: str):
        lines = text.partition("|")[0].split("\n")
        position = {"line": len(lines) - 1, "character": len(lines[-1])}
        uri = self.open(text.replace("|", ""))
        answer = self._ask(f"textDocument/{method}", {"textDocument": {"uri": uri}, "position": position})
        self._send(method="textDocument/didClose", params={"textDocument": {"uri": uri}})
        return answer

    def _ask(self, method: str, params: dict):
        number = next(self._numbers)
        self._send(id=number, method=method, params=params)
        while "method" in (message := self._receive()) or message["id"] != number:
            pass
        return message["result"]

    def _receive(self) -> dict:
        message = self._messages.get(timeout=_PATIENCE)
        assert message, "the language server ended"
        method, params = message.get("method"), message.get("params")
        if method == "textDocument/publishDiagnostics":
            self._diagnostics[params["uri"]] = params["diagnostics"]
        elif method == "workspace/configuration":
            self._send(id=message["id"], result=[_SETTINGS.get(item["section"]) for item in params["items"]])
        elif method and "id" in message:
            self._send(id=message["id"], result=None)
        return message

    def _send(self, **message) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._process.stdin.flush()

    def _listen(self) -> None:
        stream = self._process.stdout
        while header := stream.readline():
            stream.readline()
            # The server may end between a header and its body.
            self._messages.put(json.loads(stream.read(int(header.partition(b":")[2])) or "null"))
        self._messages.put(None)
