from .catalog import DECODERS as DECODERS
from .catalog import DEFAULT_DECODER as DEFAULT_DECODER
from .catalog import decoder_name as decoder_name
from .checkpoints import load_checkpoint as load_checkpoint
from .checkpoints import to_module as to_module
from .regimen import train as train
