from anylt.backends.base import Backend
from anylt.errors import Unsupported


class B(Backend):
    def offer(self, request, device, workspace_limit):
        raise Unsupported("needs a GPU")


BACKENDS = {"cublaslt": B()}
