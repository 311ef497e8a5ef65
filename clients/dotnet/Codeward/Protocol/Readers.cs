namespace Codeward.Protocol;

/// <summary>
/// Two threads that take turns to read from a runner. Waking a thread costs more than all else that the client does,
/// so the one that reads a message also acts on it, while the other takes over. The application's code may block for
/// any time, so the last thread that is free only reads, and leaves the acting to the thread pool.
/// </summary>
internal static class Readers
{
    /// <summary>Starts the threads.</summary>
    /// <param name="next">Blocks until there is something to do. Null means that there never will be again.</param>
    public static void Start(Func<Action?> next)
    {
        // Unlike the slim kinds, this does not spin, which would take a core from the runner.
        var turn = new AutoResetEvent(initialState: true);
        var (free, hasEnded) = (2, false);
        for (var count = 0; count < 2; count++)
        {
            new Thread(TakeTurns) { Name = "codeward replies", IsBackground = true }.UnsafeStart();
        }

        void TakeTurns()
        {
            while (TakeTurn())
            {
                Interlocked.Increment(ref free);
            }
        }

        bool TakeTurn()
        {
            turn.WaitOne();
            while (!hasEnded && next() is { } work)
            {
                if (Volatile.Read(ref free) == 2)
                {
                    Interlocked.Decrement(ref free);
                    turn.Set();
                    work();
                    return true;
                }

                ThreadPool.UnsafeQueueUserWorkItem(static work => work(), work, preferLocal: false);
            }

            hasEnded = true;
            turn.Set();
            return false;
        }
    }
}
