"""Writes the protocol buffer that XLA makes of each text in programs/."""

from pathlib import Path

from jaxlib import _hlo

for path in Path(__file__).parent.glob("programs/*.hlo"):
    path.with_suffix(".pb").write_bytes(_hlo.hlo_module_from_text(path.read_text()).as_serialized_hlo_module_proto())
