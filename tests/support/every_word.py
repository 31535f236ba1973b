"""One small saga with every word, described in a way that the first release accepts too."""

from stepsaga import Saga, attempt, end, for_each, parallel, pivot, ref, wait, when
from support.tally import Declined, Order, saga


def every_word(shop, limit=1):
    a, b, c, d, e = (shop.step(name, read_only=True) for name in "abcde")
    inner = Saga("inner", input=Order, steps=[c])
    return saga(
        when(ref(Order).total > limit, a),
        parallel(for_each(ref(Order).lines, b), inner.using(input={"id": ref(Order).id})),
        attempt(d, on={Declined: [e, end("declined")]}),
        wait(5),
        pivot(shop.step("p")),
        shop.step("z"),
        output={"id": ref(Order).id, "receipt": ref(a)},
    )
