import gc
import weakref

from personascope.resources.models.pins import PinnedSource
from personascope.resources.models.resource import ModelResource, release_weights


def test_model_is_loaded_once_and_freed_before_the_next(tmp_path, save_tiny):
    first, second = (PinnedSource(save_tiny(tmp_path / name), name) for name in ("first", "second"))
    engine, was_loaded = ModelResource().load_engine(first, dtype="float32", blocks=None)
    assert was_loaded
    assert ModelResource().load_engine(first, dtype="float32", blocks=None) == (engine, False)
    engine_reference = weakref.ref(engine)
    del engine
    ModelResource().load_engine(second, dtype="float32", blocks=None)
    gc.collect()
    assert engine_reference() is None
    release_weights()
