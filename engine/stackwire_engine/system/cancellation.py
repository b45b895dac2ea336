from threading import Event


class Cancellation:
    """The first request starts nothing new and asks running instances to stop.

    The second kills them.
    """

    def __init__(self) -> None:
        self.stop = Event()
        self.kill = Event()

    def request(self) -> None:
        (self.kill if self.stop.is_set() else self.stop).set()
