from train.engine.backend import start

start()
