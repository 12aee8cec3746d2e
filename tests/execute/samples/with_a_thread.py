import threading

threading.Thread(target=threading.Event().wait, daemon=True).start()


def double(x):
    return x * 2
