import asyncio

from clipmill.engines.vllm.admission import KvCache, Rank


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


async def test_a_clip_waits_for_both_caches_and_cancelling_frees_them():
    rank, inside = Rank(0, KvCache(1000), encoder_tokens=500), []

    async def clip():
        async with rank.admit(400) as prefilled:
            inside.append(prefilled)
            await asyncio.Event().wait()

    tasks = [asyncio.create_task(clip()) for _ in range(4)]
    await settle()
    assert len(inside) == 1
    for at in (0, 1):
        inside[at]()
        await settle()
        assert len(inside) == 2
    tasks[0].cancel()
    await settle()
    assert len(inside) == 3
    for task in tasks:
        task.cancel()
    await settle()
    assert (rank.load, rank.kv_cache.used) == (0, 0)
    async with asyncio.timeout(60), rank.admit(5000):
        assert rank.kv_cache.used == 5000


def test_a_hybrids_clip_takes_whole_blocks_and_a_state():
    assert KvCache(10**6).held_by(5200) == 5200
    assert KvCache(10**6, block=1056, state_blocks=3).held_by(5200) == (5 + 3) * 1056
