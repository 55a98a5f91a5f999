"""An agent in a process of its own: `python -m tests.recorder.agent_process STORE BEHAVIOUR`."""

import multiprocessing
import sys
import time

import dspy

from ctxrot_pipeline import CtxRotCallback
from examples.scripted_model import serve
from tests.recorder.programs import echo_script, lm_for, lookup, react


def ask(number):
    react()(question=f"topic-{number}")


def hang(topic: str) -> str:
    """Never return."""
    print("hanging", flush=True)
    time.sleep(120)
    return lookup(topic)


def fill_disk():
    import resource
    import signal

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


def main(store, behaviour):
    callback = CtxRotCallback(store, store_content=True)
    with serve(echo_script) as model:
        dspy.configure(lm=lm_for(model), callbacks=[callback])
        if behaviour == "hang":
            react(dspy.Tool(hang, name="lookup"))(question="topic-a")
        elif behaviour == "fork":
            ask(0)
            child = multiprocessing.get_context("fork").Process(target=ask, args=(1,))
            child.start()
            child.join()
            ask(2)
        elif behaviour == "pool":
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(ask, range(6))
        elif behaviour == "fill-disk":
            ask(0)
            callback.flush()
            fill_disk()
            ask(1)
        else:
            for number in range(int(behaviour)):
                ask(number)
    print("finished", {"polars", "prefect"} & set(sys.modules), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
