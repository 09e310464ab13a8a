from .from_torch.described import append_layer as append_layer
from .from_torch.modules import import_module as import_module
from .models import import_model as import_model
