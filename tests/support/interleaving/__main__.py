"""`python -m support.interleaving SEED` tells one case. With a second number, it runs that many from the seed on."""

import sys
from collections import Counter

from support.interleaving.case import Case

first, *count = map(int, sys.argv[1:])
if count:
    seen = Counter()
    for seed in range(first, first + count[0]):
        case = Case(seed).run()
        seen += case.provider.seen
        if case.provider.broken:
            print(seed, case.provider.broken[0], flush=True)
    print(dict(sorted(seen.items())))
else:
    case = Case(first).run()
    print(case.options, *case.designs.items(), *case.provider.story, sep="\n")
