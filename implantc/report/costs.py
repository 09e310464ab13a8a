from implantc.simulator.targets import timing_note

__all__ = ["timing_note"]
