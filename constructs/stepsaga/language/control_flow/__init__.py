"""The words that arrange steps. Each module holds one word: its function, its checks and its lowering to the plan.

Wherever a step can stand, a list stands for a sequence.
"""
