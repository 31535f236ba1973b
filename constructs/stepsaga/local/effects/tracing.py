"""Effects: borrows Python's profile and trace hooks for one call, and keeps a debugger or coverage working."""

import sys
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FrameType
from typing import Any

from greenlet import getcurrent

Hook = Callable[[FrameType, str, Any], Any]


class Tracing:
    """Reports what a function does on the current thread of the virtual clock. A listener may raise.

    Args:
        on_event: Gets the events of `sys.setprofile`.
        on_instruction: Gets a frame before each of its instructions.
        traced: The code whose instructions are wanted. If there is none, the trace hook is left alone.
    """

    def __init__(
        self, on_event: Hook, on_instruction: Callable[[FrameType], None], traced: Collection[CodeType]
    ) -> None:
        self._on_event = on_event
        self._on_instruction = on_instruction
        self._traced = traced
        self._thread = getcurrent()
        self._profiler: Any = sys.getprofile()
        self._tracer: Any = sys.gettrace()
        # Another thread of the clock may be asleep inside its own function. Its hooks must never be put back.
        if isinstance(asleep := getattr(self._profiler, "__self__", None), Tracing):
            self._profiler = asleep._profiler
        if isinstance(asleep := getattr(self._tracer, "__self__", None), Tracing):
            self._tracer = asleep._tracer

    def run(self, function: Callable[[], Any]) -> Any:
        """Call the function with the hooks in place."""
        self._base = sys._getframe()
        if self._traced:
            self._base.f_trace_opcodes = True  # Python 3.12 reports no instructions unless some frame asks first.
            sys.settrace(self._trace)
        sys.setprofile(self._profile)
        try:
            return function()
        finally:
            # Python removes a hook that raises. Any other hook is that of a debugger which has started meanwhile.
            if sys.getprofile() in (None, self._profile):
                sys.setprofile(self._profiler if callable(self._profiler) else None)
                if hasattr(self._profiler, "enable"):
                    self._profiler.enable()  # On Python 3.11, cProfile cannot be put back with setprofile.
            if self._traced and sys.gettrace() in (None, self._trace):
                sys.settrace(self._tracer)
            del self._base

    def callers(self, frame: FrameType | None) -> Iterator[FrameType]:
        """Yield this frame and those that led to it, as far as the function that is being run."""
        while frame is not None and frame is not self._base:
            yield frame
            frame = frame.f_back

    def _profile(self, frame: FrameType, event: str, argument: Any) -> None:
        if getcurrent() is self._thread:
            self._on_event(frame, event, argument)

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        theirs = self._tracer and self._tracer(frame, event, argument)
        if self._tracer:
            sys.settrace(self._trace)  # Coverage's tracer installs itself whenever it is called.
        if frame.f_code not in self._traced or getcurrent() is not self._thread:
            return theirs

        def trace_frame(frame: FrameType, event: str, argument: Any) -> Hook:
            nonlocal theirs
            if event != "opcode":
                theirs = theirs and (theirs(frame, event, argument) or theirs)
                return trace_frame
            try:
                self._on_instruction(frame)
            except BaseException:
                # Tracing is now off until `run` ends, and coverage keeps a stack of the frames that it saw begin.
                for each in self.callers(frame) if self._tracer else ():
                    self._tracer(each, "return", None)
                raise
            return trace_frame

        # Python 3.13 looks for the frame's own hook when it is asked for instructions.
        frame.f_trace, frame.f_trace_opcodes = trace_frame, True
        return trace_frame
