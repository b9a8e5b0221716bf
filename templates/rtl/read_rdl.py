"""Prints SystemRDL address maps as the JSON of cargo-leak's register surfaces."""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

try:
    from systemrdl import RDLCompileError, RDLCompiler, component
    from systemrdl.messages import MessagePrinter, Severity
    from systemrdl.node import AddrmapNode, FieldNode, MemNode, Node, RegNode
    from systemrdl.source_ref import SourceRefBase
except ImportError:
    print('"missing"')
    sys.exit()

Json = dict[str, Any]
REQUEST: Json = json.loads(sys.argv[1])
ON_WRITE = {
    "woclr": "one-clears",
    "woset": "one-sets",
    "wot": "one-toggles",
    "wzc": "zero-clears",
    "wzs": "zero-sets",
    "wzt": "zero-toggles",
    "wclr": "clears",
    "wset": "sets",
}
ON_READ = {"rclr": "clears", "rset": "sets"}
# The compiler takes UTF-8 alone, so other files are compiled from a copy. This maps each copy back.
ORIGINALS: dict[str, str] = {}


class Refusal(Exception):
    """The first error, and where it is."""

    def __init__(self, message: str, where: SourceRefBase | None = None) -> None:
        self.message = message
        self.where = where


class Printer(MessagePrinter):
    def print_message(self, severity: Severity, text: str, src_ref: SourceRefBase | None) -> None:
        if severity >= Severity.ERROR:
            raise Refusal(text, src_ref)


def position(where: SourceRefBase | None) -> tuple[str | None, int]:
    path = getattr(where, "path", None)
    return (path and ORIGINALS.get(path, path)), getattr(where, "line", 0)


def locate(node: Node) -> Json:
    path, line = position(node.inst.inst_src_ref or node.inst.def_src_ref)
    path = path or REQUEST["specs"][0]
    return {"file": path.removeprefix(REQUEST["root"] + "/"), "line": line, "column": 0, "path": path}


def optional(node: Node, name: str) -> Any:
    """A user-defined property, which the spec may not have declared."""
    return node.inst.properties.get(name)


def inherited(node: Node | None, name: str) -> bool:
    return node is not None and (bool(optional(node, name)) or inherited(node.parent, name))


def fields(node: FieldNode, top: AddrmapNode) -> list[Json]:
    """A field, in parts of at most 64 bits."""
    effects = [node.get_property("onread"), node.get_property("onwrite")]
    on_read, on_write = (effect.name if effect else "" for effect in effects)
    policy = node.get_property("sw").name
    lock, gated = None, False
    for enable, open_when in (node.get_property("swwe"), True), (node.get_property("swwel"), False):
        if isinstance(enable, FieldNode) and node.is_sw_writable:
            lock = {"register": enable.parent.get_rel_path(top), "field": enable.inst_name, "open_when": open_when}
        elif enable:
            gated = True
    reset = node.get_property("reset")
    signal = optional(node, "resetsignal") and node.get_property("resetsignal")
    encode = node.get_property("encode")

    def on_bus(value: int) -> int:
        return int(f"{value:0{node.width}b}"[::-1], 2) if node.msb < node.lsb else value

    skipped = inherited(node, "donttest")
    uncompared = skipped or inherited(node, "dontcompare")
    buffered = inherited(node, "buffer_writes") or inherited(node, "buffer_reads")
    parts = []
    for low in range(0, node.width, 64):
        width = min(64, node.width - low)
        mask = (1 << width) - 1
        parts.append({
            "name": node.inst_name,
            "lsb": node.low + low,
            "width": width,
            "access": " ".join(filter(None, [policy, on_read, on_write])),
            "readable": node.is_sw_readable,
            "on_read": ON_READ.get(on_read, "keeps"),
            "on_write": ON_WRITE.get(on_write, "stores") if node.is_sw_writable else "ignores",
            "once": policy in ("rw1", "w1"),
            "reset": on_bus(reset) >> low & mask if isinstance(reset, int) else None,
            "reset_signal": signal.inst_name if signal else None,
            "volatile": bool(node.is_volatile or node.get_property("singlepulse"))
            or buffered or on_read == "ruser" or on_write == "wuser",
            "gated": gated,
            "mubi": False,
            "codes": [on_bus(code.value) >> low & mask for code in encode or []],
            "lock": lock,
            "untested": {"reset": uncompared, "write": skipped, "compare": uncompared},
            "location": locate(node),
        })
    return parts


def walk(node: Node, top: AddrmapNode, surface: Json) -> None:
    for child in node.children(unroll=True):
        name = child.get_rel_path(top)
        # Something outside the register file answers for these, and may never.
        if isinstance(child, MemNode) or (child.external and not isinstance(child, (AddrmapNode, FieldNode))):
            offset, size = getattr(child, "absolute_address"), getattr(child, "size")
            surface["windows"].append({"name": name, "offset": offset, "bytes": size})
        elif isinstance(child, RegNode):
            if len(surface["registers"]) == REQUEST["limit"]:
                raise Refusal(f"the map has more than {REQUEST['limit']} registers, which is the limit")
            surface["registers"].append({
                "name": name,
                "offset": child.absolute_address,
                "width": child.get_property("regwidth"),
                "access_width": child.get_property("accesswidth"),
                "shadowed": bool(optional(child, "shadowed")),
                "alias_of": child.alias_primary.get_rel_path(top) if child.is_alias else None,
                "fields": [part for field in child.fields() for part in fields(field, top)],
                "location": locate(child),
            })
        else:
            walk(child, top, surface)


def text_of(path: str) -> str:
    return Path(path).read_bytes().decode("utf-8-sig", "replace")


def compile_all(paths: list[str], scratch: str) -> tuple[RDLCompiler, list[str]]:
    """Compiles the specs, after those files of the library that define a type which they lack."""
    compiler = RDLCompiler(message_printer=Printer())
    read: list[str] = []
    for index, path in enumerate(paths):
        source, text = path, text_of(path)
        if text.encode() != Path(path).read_bytes():
            source = f"{scratch}/{index}.rdl"
            Path(source).write_text(text, encoding="utf-8")
            ORIGINALS[source] = path
        folders = [str(Path(other).parent) for other in [path, *REQUEST["library"]]]
        try:
            read += [path, *compiler.compile_file(source, folders).included_files]
        except Refusal as refusal:
            lacking = re.match(r"Type '(\w+)' is not defined", refusal.message)
            for other in paths[index + 1:] + REQUEST["library"] if lacking else []:
                if lacking and other not in paths[:index + 1] and re.search(rf"\b(addrmap|reg|regfile|field|mem|enum)\s+{lacking[1]}\b", text_of(other)):
                    return compile_all([other, *(known for known in paths if known != other)], scratch)
            raise
    return compiler, read


def instantiated(parent: component.Component) -> set[int]:
    return {key for child in parent.children for key in {id(child.original_def), *instantiated(child)}}


def main(scratch: str) -> Json:
    compiler, files = compile_all(REQUEST["specs"], scratch)
    maps = {name: kind for name, kind in compiler.root.comp_defs.items() if isinstance(kind, component.Addrmap)}
    inner = {key for kind in maps.values() for key in instantiated(kind)}
    # As everywhere in SystemRDL, a file stands for the last map that it defines.
    last = {position(kind.def_src_ref)[0]: name for name, kind in maps.items()}
    tops = [last[path] for path in REQUEST["specs"] if path in last and id(maps[last[path]]) not in inner]
    if not maps:
        raise Refusal("no `addrmap` is defined")
    surfaces = []
    for name in tops or list(maps)[-1:]:
        top = compiler.elaborate(name).top
        surface: Json = {"name": name, "registers": [], "windows": [], "countermeasures": [], "alertless": False, "disagreements": []}
        walk(top, top, surface)
        surfaces.append(surface)
    return {"read": {"surfaces": surfaces, "files": files}}


with tempfile.TemporaryDirectory(dir=".") as folder:
    try:
        answer = main(folder)
    except (Refusal, RDLCompileError) as error:
        file, line = position(getattr(error, "where", None))
        answer = {"refused": {"message": getattr(error, "message", str(error)), "file": file, "line": line}}
print(json.dumps(answer))
