"""The least time that a case can take, from rates measured in this run."""

from functools import partial

from anylt import dtypes, timing
from anylt.bench.case import Case, short_name
from anylt.bench.contraction import AnyCase
from anylt.bench.session import Session

#: How many 16-bit products an fp32 one costs, by precision.
_HALF_PRODUCTS = {"full": 6, "high": 3, "tf32": 2}
_SECONDS = 0.05


class Roofline:
    """Each rate is measured when a case first needs it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        #: Bytes read plus bytes written, a second.
        self.bandwidth = 0.0
        #: The vendor's operations a second on a large square product, by dtype.
        self.rates: dict[str, float] = {}
        #: The rates that the cases were held to, by dtype and precision.
        self.ceilings: dict[str, float] = {}

    def seconds(self, case: AnyCase) -> float:
        self.bandwidth = self.bandwidth or self._measure_bandwidth()
        if not case.flops:
            return case.nbytes / self.bandwidth
        dtype = dtypes.real_of(case.dtype)
        if not self._session.on_gpu:
            rate = self._rate("float32" if dtype in dtypes.HALVES else dtype)
        elif dtype == "float32" and case.precision in _HALF_PRODUCTS:
            rate = max(
                self._rate(dtype), self._rate(self._session.default_dtype) / _HALF_PRODUCTS[case.precision]
            )
        else:
            rate = self._rate(dtype)
        self.ceilings[short_name(dtype) + f" {case.precision}" * (case.precision != "full")] = rate
        return max(case.nbytes / self.bandwidth, case.flops / rate)

    def _rate(self, dtype: str) -> float:
        if dtype not in self.rates:
            side = (8192 if dtype in dtypes.HALVES else 4096) if self._session.on_gpu else 1024
            case = Case(side, side, side, dtype, "NT")
            self.rates[dtype] = case.flops / self._time(self._vendor_call(case))
        return self.rates[dtype]

    def _measure_bandwidth(self) -> float:
        # A copy runs on one CPU core only; a matrix-vector product uses all of them.
        side = 16384 if self._session.on_gpu else 4096
        case, rig = Case(1, side, side, self._session.default_dtype, "NT"), self._session.rig
        reading = case.nbytes / self._time(self._vendor_call(case))
        source = rig.operands(case, 1)[0][1]
        copy = partial(rig.library.assign, rig.dense_copy(source), source)
        return max(reading, 2 * case.specs()[1].nbytes / self._time(copy))

    def _vendor_call(self, case: Case) -> timing.Call:
        rig = self._session.rig
        return partial(rig.eager(case), *rig.operands(case, 1)[0])

    def _time(self, call: timing.Call) -> float:
        return timing.median_seconds({"": [call]}, self._session.rig.timer, _SECONDS)[""]
