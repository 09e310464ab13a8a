from implantc.report.figures.connections import (
    Connection,
    GruConnection,
    LstmConnection,
    RecurrentCell,
    find_connections,
)

__all__ = ["Connection", "GruConnection", "LstmConnection", "RecurrentCell", "find_connections"]
