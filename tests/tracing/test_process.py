import os

import pytest


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_any_import_order_works_and_a_fork_after_jax_ran_is_refused(python):
    code = """
        import arviz, ppl, numpyro
        import os, signal
        import jax.numpy as jnp
        import numpy as np
        from ppl import distributions as dist

        print(numpyro.factor.__name__, numpyro.distributions.Normal.__name__, numpyro.infer.NUTS.__name__, flush=True)
        model = ppl.model(lambda: ppl.assume("m", dist.Normal(0, 1)))()
        uses = [
            lambda: dist.PoissonLogGLM(np.ones((2, 1)), 0.0, np.ones(1), backend="jax").total_log_prob(np.ones(2)),
            lambda: dist.DoubleExponential(0.0, 1.0).log_prob(1.0),
            lambda: ppl.maximum_a_posteriori(model),
            lambda: ppl.prior_predictive(model),
            lambda: ppl.ad_gradient(ppl.AutoReverse(), jnp.sum)([1.0]),
        ]

        def in_child(uses):
            if os.fork() == 0:
                signal.alarm(60)
                for use in uses:
                    try:
                        use()
                        print("ran", flush=True)
                    except ppl.BackendError as error:
                        print("refused" if "spawn" in str(error) else error, flush=True)
                os._exit(0)
            os.wait()

        in_child(uses[:1])
        jnp.ones(3).sum().block_until_ready()
        in_child(uses)
    """
    assert python(code).stdout.split() == ["factor", "Normal", "NUTS", "ran", *["refused"] * 5]


def test_importing_leaves_out_what_only_some_routines_need(python):
    loaded = set(python("import sys, ppl; print(*sys.modules)").stdout.split())
    assert "ppl.formulas.regression" in loaded and not loaded & {"arviz", "dask", "formulaic", "optax", "scipy.stats"}
