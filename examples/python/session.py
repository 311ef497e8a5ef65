"""A session: variables and files last from one call to the next, even past an exception."""

import codeward

with codeward.Runner() as runner, runner.session() as session:
    session.run("import statistics\nprices = [3.5, 4.25, 10.0]")

    failed = session.run("prices[99]")
    print(failed.status, failed.error and failed.error.type)

    denied = session.run("import subprocess")
    print(denied.status, *denied.findings)

    saved = session.run("open('median.txt', 'w').write(str(statistics.median(prices)))")
    for file in saved.files:
        print(file.path, file.data)
