"""Publishing a serialized message through rcl itself. rclpy would copy it first, and hold the GIL throughout."""

from ctypes import CDLL, Structure, byref, c_char_p, c_size_t, c_void_p
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation

LARGE_BYTES = 1 << 20  # for a smaller message, neither matters

_RCL = CDLL(rclpy_implementation.__file__)  # the libraries that it links to are searched too


class _SerializedMessage(Structure):
    """rcl_serialized_message_t. Its allocator is not used for publishing."""

    _fields_ = ("buffer", c_char_p), ("length", c_size_t), ("capacity", c_size_t), ("allocator", c_void_p * 5)


def publish_large(publisher: Any, data: bytes) -> None:
    message = _SerializedMessage(data, len(data), len(data))
    with publisher.handle:  # so that it is not destroyed meanwhile
        code = _RCL.rcl_publish_serialized_message(c_void_p(publisher.handle.pointer), byref(message), None)
    if code:
        raise RuntimeError(f"cannot publish on {publisher.topic_name}: rcl gave the error {code}")
