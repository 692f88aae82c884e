"""Episodes to learn rewards from, and a stand-in for a vision-language server."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import gymnasium
import numpy as np

import robotrl
from support.envs import Lamp


def lamp_episodes(folder, successes=12, failures=12, seed=0):
    """The dot walks to the lamp, or wanders short of it."""
    env, rng = gymnasium.make("Lamp-v0"), np.random.default_rng(seed)
    with robotrl.EpisodeWriter(folder, like=env) as writer:
        for wins in [True] * successes + [False] * failures:
            seen, actions, rewards, over = [env.reset(seed=int(rng.integers(1 << 30)))[0]], [], [], False
            while not over:
                high = env.unwrapped._place > 0.5
                actions.append(
                    np.float32([rng.uniform(0.25, 0.4) if wins else rng.uniform(-0.6, 0.6 * (not high))])
                )
                observation, reward, won, out_of_time, _ = env.step(actions[-1])
                seen.append(observation), rewards.append(reward)
                over = won or out_of_time
            writer.add(seen, actions, rewards, terminated=won, success=won)
    return folder


def lamp_picture(place):
    lamp = Lamp()
    lamp._place = place
    return lamp._observe()["view"]


def dot_place(picture):
    brightness = picture.astype(float).sum((0, 2))
    return float(np.argmax(brightness)) / len(brightness)


class StandIn(ThreadingHTTPServer):
    """Prefers the picture that `measure` rates higher. It is wrong one time in five, and favours the first.

    Each request first takes an entry of `troubles`: a status to answer with, or seconds to wait.
    """

    daemon_threads = True

    def __init__(self, measure=dot_place, troubles=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.measure, self.troubles, self.rng = measure, list(troubles), np.random.default_rng(0)
        self.replies, self.keys = [], set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def choose(self, first, second):
        first, second = self.measure(first), self.measure(second)
        # 30% of the time that the second is better, and 10% of the time that the first is.
        return 1 if first == second or self.rng.random() < (0.9 if first > second else 0.3) else 2


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.keys.add(self.headers.get("Authorization"))
        trouble = server.troubles.pop(0) if server.troubles else None
        if isinstance(trouble, float):
            return time.sleep(trouble)
        reply = b"busy"
        if trouble is None and self.path == "/v1/chat/completions":
            urls = [
                part["image_url"]["url"] for part in body["messages"][0]["content"] if "image_url" in part
            ]
            pngs = (np.frombuffer(base64.b64decode(url.partition(",")[2]), np.uint8) for url in urls)
            server.replies.append(
                server.choose(*(cv2.imdecode(png, cv2.IMREAD_COLOR)[..., ::-1] for png in pngs))
            )
            text = f"Image 1 and image 2 differ.\n**ANSWER:** {server.replies[-1]}"
            reply = json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}).encode()
        self.send_response(trouble or 200)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *words):
        pass
