import { Controller, Get } from '@nestjs/common'
import { responseCache as forExpress, responseContext } from '@tiercel/adapters/express'
import { responseCache as forFastify } from '@tiercel/adapters/fastify'
import { CachedResponse } from '@tiercel/adapters/nestjs'
import express, { type Request } from 'express'
import Fastify from 'fastify'
import { createTiercel, defineCache } from 'tiercel'

const tiercel = createTiercel({ redis: false })
const pages = tiercel.cache('pages', { expireAfterWrite: '1h' })

express()
  .use(
    forExpress(tiercel.cache('copied', { values: 'copied' }), { scope: (request) => request.get('tenant') }),
  )
  .get(
    '/products/:id',
    forExpress(tiercel.cache('inline', { expireAfterWrite: '1h' })),
    (request, response) => {
      responseContext(request).tag('products')
      response.json(request.params.id satisfies string)
    },
  )

type ById = { Params: { id: number } }
const app = Fastify()
app.get('/a', forFastify(pages), async (request) => responseContext(request).skipCache())
app.get<ById>('/b/:id', forFastify(pages), async ({ params }) => params.id satisfies number)
app.get<ById>(
  '/c/:id',
  { ...forFastify(pages), schema: {} },
  async ({ params }) => params.id satisfies number,
)
app.get<ById>('/d/:id', { preHandler: forFastify(pages) }, async ({ params }) => params.id satisfies number)
app.get('/e', { onRequest: [forFastify(pages, { key: ({ url }) => url })] }, async ({ url }) => url)
app.addHook('onRequest', forFastify(pages)).addHook('preHandler', forFastify(pages))
app.register(forFastify(pages))
Fastify({ http2: true }).get('/a', forFastify(pages), async () => 'a')

// @ts-expect-error: a key cannot be async
forFastify(pages, { key: async () => 'a' })

@Controller()
@CachedResponse(defineCache('pages', { expireAfterWrite: '1h' }))
export class Shop {
  @Get('a')
  @CachedResponse()
  a(): string {
    return 'a'
  }

  @Get('b')
  @CachedResponse({ expireAfterWrite: '1m', scope: (request) => request.user.id })
  async b(): Promise<void> {}

  @Get('c')
  @CachedResponse('pages', { key: (request: Request) => request.path })
  c(): void {}
}
