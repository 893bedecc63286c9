"""The weight types of the Intel NPU Acceleration Library. `compile` also takes torch's."""

from dataclasses import dataclass

FOUR_BITS = "4bit"  # what a call gets that asks for 4 bits and names no type


@dataclass(frozen=True)
class NPUDtype:
    name: str
    bits: int
    is_floating_point: bool
    low_bit: str  # Nybble's name for it

    def __str__(self) -> str:
        return self.name


int4 = NPUDtype("int4", 4, False, FOUR_BITS)
int8 = NPUDtype("int8", 8, False, "sym_int8")
float16 = NPUDtype("float16", 16, True, "fp16")
bfloat16 = NPUDtype("bfloat16", 16, True, "bf16")
float32 = NPUDtype("float32", 32, True, "f32")
