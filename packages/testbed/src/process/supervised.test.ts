import { once } from 'node:events'
import { createServer } from 'node:net'
import { expect, onTestFinished, test } from 'vitest'
import { onHost } from '../programs/host.js'
import { supervise } from './supervised.js'

test('what a command leaves running ends with it', async () => {
  const server = createServer().listen(0, '127.0.0.1')
  onTestFinished(() => void server.close())
  await once(server, 'listening')
  const straggler = `require('net').connect(${server.address().port}, '127.0.0.1')`
  const command = supervise(onHost({}, []), [
    'sh',
    '-c',
    'node -e "$0" >/dev/null 2>&1 & exec sleep 60',
    straggler,
  ])
  const [socket] = await once(server, 'connection')
  const closed = once(socket.resume(), 'close')

  await command.signal('TERM')
  expect(await command.exited).toBe(143)
  await closed
})
