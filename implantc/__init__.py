"""Compile neural decoders to fixed-point firmware and simulate them against an implant's budget."""
