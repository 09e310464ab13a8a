"""Turns an integer program into C, and the C into an ELF. docs/firmware.md describes both."""

from implantc.firmware_gen.generator import generate
from implantc.firmware_gen.text import check_name
from implantc.firmware_gen.toolchain import Sources, check_compiler, link
from implantc.ir.channels import unused_channels

__all__ = ["Sources", "check_compiler", "check_name", "generate", "link", "unused_channels"]
