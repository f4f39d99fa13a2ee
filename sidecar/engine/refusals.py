"""Calls that the engine cannot take, each with the HTTP status that says so."""


class EngineError(Exception):
    status = 400


class NoChainError(EngineError):
    status = 422


class UnknownTurnError(EngineError):
    status = 404


class ConflictError(EngineError):
    status = 409


class FullError(EngineError):
    status = 429
