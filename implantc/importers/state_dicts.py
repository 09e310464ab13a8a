from implantc.importers.from_torch.state_dicts import read_state_dict

__all__ = ["read_state_dict"]
