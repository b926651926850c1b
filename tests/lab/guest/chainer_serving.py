"""What AWS's Chainer images add to its `sagemaker-containers` package for hosting, which is not published."""

import functools

import chainer
from sagemaker_containers.beta.framework import encoders, env, modules, transformer, worker


def predict(data, model):
    with chainer.no_backprop_mode():
        return model(data).data


def read(data, content_type):
    return encoders.decode(data, content_type).astype("float32")


@functools.lru_cache(maxsize=1)
def application():
    settings = env.ServingEnv()
    program = modules.import_module(settings.module_dir, settings.module_name)
    model = transformer.Transformer(
        model_fn=program.model_fn, input_fn=read, predict_fn=getattr(program, "predict_fn", predict)
    )
    model.initialize()
    return worker.Worker(transform_fn=model.transform, module_name=settings.module_name)


def main(environ, start_response):
    return application()(environ, start_response)
