"""The types and numbers that ONNXIFI 1.0 fixes. Handles are pointers to C, and integers here."""

from enum import IntEnum

TYPES = """
typedef struct {
    int32_t tag;
    const char *name;
    uint64_t dataType, memoryType;
    uint32_t dimensions;
    const uint64_t *shape;
    uint64_t buffer;
} Descriptor;
typedef struct { int32_t tag; uint64_t type; uintptr_t event; } Fence;
"""

FUNCTIONS = {
    "onnxGetBackendIDs": ("uintptr_t *", "size_t *"),
    "onnxReleaseBackendID": ("uintptr_t",),
    "onnxGetBackendInfo": ("uintptr_t", "int32_t", "char *", "size_t *"),
    "onnxGetBackendCompatibility": ("uintptr_t", "size_t", "const char *"),
    "onnxInitBackend": ("uintptr_t", "const uint64_t *", "uintptr_t *"),
    "onnxReleaseBackend": ("uintptr_t",),
    "onnxInitEvent": ("uintptr_t", "uintptr_t *"),
    "onnxSignalEvent": ("uintptr_t",),
    "onnxGetEventState": ("uintptr_t", "int32_t *"),
    "onnxWaitEvent": ("uintptr_t",),
    "onnxReleaseEvent": ("uintptr_t",),
    "onnxInitGraph": (
        *("uintptr_t", "const uint64_t *", "size_t", "const char *"),
        *("uint32_t", "const Descriptor *", "uintptr_t *"),
    ),
    "onnxSetGraphIO": ("uintptr_t", *("uint32_t", "const Descriptor *") * 2),
    "onnxRunGraph": ("uintptr_t", "const Fence *", "Fence *"),
    "onnxReleaseGraph": ("uintptr_t",),
}
"""The types of each function's parameters. All return a `Status`."""

DESCRIPTOR_TAG, FENCE_TAG = 0x43DFBF69, 0x23E08AAB
DATA_TYPES = frozenset({1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16})
"""As ONNX numbers them. There is no bool and no string."""
CPU_MEMORY, DEVICE_MEMORIES = 0, (1, 2, 4, 8)
EVENT_FENCE, IMPLICIT_FENCE = 0, 2
INVALID_EVENT_STATE, NONSIGNALLED, SIGNALLED = 0, 0x16BD, 0x3395
OPTIMISATION_PROPERTY, LOG_LEVEL_PROPERTY = 1, 2
BACKEND_PROPERTIES = {OPTIMISATION_PROPERTY: range(4), LOG_LEVEL_PROPERTY: range(1, 5)}
"""The values that each may have."""


class Info(IntEnum):
    ONNXIFI_VERSION = 0
    NAME = 1
    VENDOR = 2
    VERSION = 3
    EXTENSIONS = 4
    DEVICE = 5
    DEVICE_TYPE = 6
    ONNX_IR_VERSION = 7
    OPSET_VERSION = 8
    CAPABILITIES = 10
    INIT_PROPERTIES = 11
    MEMORY_TYPES = 12
    GRAPH_INIT_PROPERTIES = 13
    SYNCHRONIZATION_TYPES = 14
    MEMORY_SIZE = 20
    MAX_GRAPH_SIZE = 21
    MAX_GRAPH_COUNT = 22


class Status(IntEnum):
    SUCCESS = 0
    FALLBACK = 1
    INVALID_ID = 0x101
    INVALID_SIZE = 0x102
    INVALID_POINTER = 0x103
    INVALID_PROTOBUF = 0x104
    INVALID_MODEL = 0x105
    INVALID_BACKEND = 0x106
    INVALID_GRAPH = 0x107
    INVALID_EVENT = 0x108
    INVALID_STATE = 0x109
    INVALID_NAME = 0x10A
    INVALID_SHAPE = 0x10B
    INVALID_DATATYPE = 0x10C
    INVALID_MEMORY_TYPE = 0x10D
    INVALID_MEMORY_LOCATION = 0x10E
    INVALID_FENCE_TYPE = 0x10F
    INVALID_PROPERTY = 0x110
    UNSUPPORTED_TAG = 0x201
    UNSUPPORTED_VERSION = 0x202
    UNSUPPORTED_OPERATOR = 0x203
    UNSUPPORTED_ATTRIBUTE = 0x204
    UNSUPPORTED_SHAPE = 0x205
    UNSUPPORTED_DATATYPE = 0x206
    UNSUPPORTED_MEMORY_TYPE = 0x207
    UNSUPPORTED_FENCE_TYPE = 0x208
    UNSUPPORTED_PROPERTY = 0x209
    UNIDENTIFIED_NAME = 0x301
    MISMATCHING_SHAPE = 0x302
    MISMATCHING_DATATYPE = 0x303
    NO_SYSTEM_MEMORY = 0x401
    INTERNAL_ERROR = 0x406


class StatusError(Exception):
    """Ends a call with a status. The message goes to the log, as ONNXIFI has no place for it."""

    def __init__(self, status: Status, message: object) -> None:
        super().__init__(str(message))
        self.status = status
