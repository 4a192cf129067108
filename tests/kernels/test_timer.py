import time

import numpy as np


def test_each_piece_of_work_reports_its_own_launches_by_name(device, monkeypatch):
    for count in (6, 2):
        timings, began = [], time.time_ns()
        monkeypatch.setattr(device, "observer", timings.append)
        with device.timed() as timer:
            for _ in range(count):
                with timer.launch("slow"), timer.launch("copy", "transfer"):
                    device.to_host(device.to_device(np.zeros(1)))
                    time.sleep(0.01)
                with timer.launch("quick"):
                    pass
        found = {each.name: (each.activity, each.launches) for each in timings}
        assert found == {"slow": ("kernel", count), "copy": ("transfer", count), "quick": ("kernel", count)}
        assert all(each.device_seconds > 0.009 * count for each in timings if each.name != "quick")
        assert all(began <= each.started_unix_ns <= each.ended_unix_ns for each in timings)
