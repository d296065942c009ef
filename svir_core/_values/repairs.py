"""The protocol deviations that lenient mode repairs, and strict mode's errors for them."""

from enum import StrEnum, auto


class Repair(StrEnum):
    """One way in which a server deviated from its protocol. Later versions may add members."""

    UNKNOWN_FIELD = auto()
    JUNK_DATA = auto()
    SEVERAL_VALUES = auto()
    INVALID_UTF8 = auto()
    NOT_A_NUMBER = auto()
    UNTERMINATED_EVENT = auto()

    UNKNOWN_KEY = auto()
    MESSAGE_AS_DELTA = auto()
    OTHER_CHOICES = auto()
    NO_CHOICES = auto()
    CHANGED_ID = auto()
    REPEATED_USAGE = auto()
    MISPLACED_USAGE = auto()
    INCOMPLETE_USAGE = auto()
    CONTENT_PARTS = auto()
    AFTER_FINISH = auto()
    FINISH_SYNONYM = auto()
    MISSING_DONE = auto()
    MISSING_FINISH = auto()
    TOKEN_LIMIT = auto()

    CALL_INDEX = auto()
    CALL_ID = auto()
    REPEATED_NAME = auto()
    REPEATED_CALL = auto()
    OBJECT_ARGUMENTS = auto()
    NULL_ARGUMENTS = auto()
    REPEATED_ARGUMENTS = auto()
    CUT_ARGUMENTS = auto()

    MISSING_TYPE = auto()
    MISSING_OPENING = auto()
    OVERLAPPING_BLOCKS = auto()
    BLOCK_INDEX = auto()

    WHOLE_ANSWER = auto()
    HIDDEN_FINISH = auto()
    SENSELESS_COUNT = auto()
    UNCLOSED_THINK = auto()


# The kind and detail of the error that strict mode raises. A repair that is not listed raises
# nothing itself.
STRICT_ERRORS = {
    Repair.UNKNOWN_FIELD: ("unsupported", "an event has an unknown field or name"),
    Repair.JUNK_DATA: ("protocol", "an event's data is neither a JSON object nor [DONE]"),
    Repair.SEVERAL_VALUES: ("protocol", "one event holds several values"),
    Repair.INVALID_UTF8: ("protocol", "an event is not UTF-8"),
    Repair.NOT_A_NUMBER: ("protocol", "an event holds NaN or an infinity"),
    Repair.UNKNOWN_KEY: ("unsupported", "a delta has an unknown key"),
    Repair.MESSAGE_AS_DELTA: ("protocol", "a choice has a message in place of a delta"),
    Repair.OTHER_CHOICES: ("unsupported", "a chunk has several choices, or not the first"),
    Repair.NO_CHOICES: ("protocol", "a chunk before the finish has no choices"),
    Repair.CHANGED_ID: ("protocol", "the answer's id or model changed"),
    Repair.REPEATED_USAGE: ("protocol", "usage came twice"),
    Repair.INCOMPLETE_USAGE: ("protocol", "usage lacks a count"),
    Repair.CONTENT_PARTS: ("protocol", "content is a list of parts"),
    Repair.AFTER_FINISH: ("unsupported", "the answer went on after its finish reason"),
    Repair.FINISH_SYNONYM: ("unsupported", "the finish reason is not one of the protocol's"),
    Repair.MISSING_DONE: ("truncated_stream", "the stream ended without its last event"),
    Repair.MISSING_FINISH: ("truncated_stream", "the stream ended without a finish reason"),
    Repair.CALL_INDEX: ("protocol", "a tool call's index is missing or out of sequence"),
    Repair.CALL_ID: ("protocol", "a tool call's id is missing, changes or is not unique"),
    Repair.REPEATED_CALL: ("protocol", "a tool call came twice"),
    Repair.OBJECT_ARGUMENTS: ("protocol", "a tool call's arguments are an object, not a string"),
    Repair.CUT_ARGUMENTS: ("protocol", "a tool call was cut short, but the finish does not say so"),
    Repair.MISSING_TYPE: ("protocol", "an event's data has no type"),
    Repair.MISSING_OPENING: ("protocol", "an answer or a block has no opening event"),
    Repair.OVERLAPPING_BLOCKS: ("protocol", "content blocks overlap"),
    Repair.BLOCK_INDEX: ("protocol", "a block's index is missing, shared or out of place"),
}
