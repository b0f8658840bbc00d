"""Keras's answers, on the back end that KERAS_BACKEND names. The stored ones are TensorFlow's."""

import keras


def run(case, grad):
    x, *weights = case.make_inputs()
    layer = getattr(keras.layers, case.op)(**case.args)
    layer.build(x.shape)
    layer.set_weights(weights)
    return [keras.ops.convert_to_numpy(layer(x))], []
