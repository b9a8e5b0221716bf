"""Times Revizor's model: `revizor.py INPUTS COUNT PROGRAM`.

Prints JSON: for each contract, the traces a second and the length of the first input's trace.
"""

import json
import re
import sys
import time
import timeit
from typing import Any

import numpy
from rvzr import factory
from rvzr.arch.x86.asm_parser import _ASM_SYNONYMS
from rvzr.config import CONF
from rvzr.isa_spec import InstructionSet
from rvzr.tc_components.test_case_data import InputData

WIDTHS = {"byte": 8, "word": 16, "dword": 32, "qword": 64, "xmmword": 128}
# Where its sandbox and its code go.
BASES = (0x1000000, 0x8000)


def operand(text: str) -> dict[str, Any]:
    if text.startswith("."):
        kind = "LABEL"
    elif "[" in text:
        kind = "MEM"
    else:
        kind = "REG" if text[0].isalpha() else "IMM"
    values = [text] if kind == "REG" else []
    width = WIDTHS.get(text.split()[0], 64)
    return {"type_": kind, "values": values, "width": width, "src": True, "dest": False}


def instruction_set(program: str) -> InstructionSet:
    """The forms that a program has. The package has no table of them, and tracing needs only shapes."""
    forms = []
    with open(program) as lines:
        for line in ["nop qword ptr [rax]", "jmp .exit", *lines]:
            found = re.match(r"((?:lock |rep\w* )?[a-z]\w*)([^#]*)", line.strip())
            if found:
                name, operands = found[1], [text.strip() for text in found[2].split(",")]
                jumps = operands[0].startswith(".")
                kind = "UNCOND_BR" if name == "jmp" else "COND_BR" if jumps else "BINARY"
                forms.append(
                    {
                        "name": _ASM_SYNONYMS.get(name, name),
                        "category": f"BASE-{kind}",
                        "is_control_flow": jumps,
                        "operands": [operand(text) for text in operands if text],
                        "implicit_operands": [],
                    }
                )
    with open(program + ".json", "w") as table:
        json.dump(forms, table)
    return InstructionSet(program + ".json")


def read_inputs(path: str, count: int) -> list[InputData]:
    inputs = [InputData() for _ in range(count)]
    with open(path, "rb") as file:
        for data in inputs:
            data.linear_view(0)[:] = numpy.frombuffer(file.read(data.itemsize), numpy.uint64)
    return inputs


def rates(program: str, inputs: list[InputData]) -> dict[str, tuple[float, int]]:
    forms = instruction_set(program)
    generator = factory.get_program_generator(1, forms)
    case = factory.get_asm_parser(forms).parse_file(program, generator, factory.get_elf_parser())
    result = {}
    for clause in ["seq", "cond", "bpas"]:
        CONF.contract_execution_clause = [clause]
        model = factory.get_model(BASES)
        model.load_test_case(case)
        length = len(model.trace_test_case(inputs[:1], 1)[0])
        runs = timeit.repeat(
            lambda: model.trace_test_case(inputs, 1), timer=time.process_time, repeat=3, number=1
        )
        result[f"ct-{clause}"] = (len(inputs) / min(runs), length)
    return result


if __name__ == "__main__":
    CONF.set_to_arch_defaults()
    CONF.contract_observation_clause = "ct"
    batch = read_inputs(sys.argv[1], int(sys.argv[2]))
    json.dump(rates(sys.argv[3], batch), sys.stdout)
