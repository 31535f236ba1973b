"""Running a saga on this computer: its real definition and handlers, on the simulator."""
